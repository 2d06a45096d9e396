"""What both back ends emit alike: arithmetic, and a nest's body at one point."""
