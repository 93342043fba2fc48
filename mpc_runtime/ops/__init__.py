"""The operator library, written once over secret tensors."""
