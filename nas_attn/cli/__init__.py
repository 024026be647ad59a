"""The `nas-attn` command."""
