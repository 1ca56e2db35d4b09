"""What the GP controllers are compared with."""
