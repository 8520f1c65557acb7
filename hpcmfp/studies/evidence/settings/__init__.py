"""A SIP model whose settings are inferred."""
