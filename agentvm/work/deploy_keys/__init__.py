"""Deploy keys, one for each repository. They are generated in the guest, and only public keys leave it unencrypted."""
