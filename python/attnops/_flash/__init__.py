"""What the functions with FlashAttention's arguments share."""
