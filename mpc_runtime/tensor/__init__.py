"""The secret fixed-point tensor. From here on, no code knows a party's number."""
