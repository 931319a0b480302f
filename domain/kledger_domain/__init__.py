"""The rules of the ledger: manifests, digests, aggregates, evidence and proofs. No I/O."""
