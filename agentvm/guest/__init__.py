"""What is done to a guest, on either host: boot, bake, configure and reach by SSH."""
