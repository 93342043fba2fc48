"""Matrix products and convolutions on a GPU's tensor cores. Only `ring.devices` imports this, since it needs torch."""
