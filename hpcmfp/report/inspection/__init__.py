"""What `hpcmfp inspect` shows."""
