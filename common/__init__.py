"""What both the center and the players need."""
