"""The mpc-runtime command."""
