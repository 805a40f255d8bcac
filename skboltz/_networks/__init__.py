"""What an energy is, and how its units respond to each other."""
