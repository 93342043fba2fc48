"""Local arithmetic modulo 2^k. Knows no parties."""
