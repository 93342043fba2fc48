"""Products of two parties' arrays by RLWE encryption. Hazardous: protocols/2pc-lattice.md is the specification."""
