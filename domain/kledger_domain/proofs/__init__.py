"""Merkle proofs and signatures, with which a reader can check the log without trusting its host."""
