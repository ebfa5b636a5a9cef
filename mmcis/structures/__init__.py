"""Plain data types that the other packages share. Imports no torch."""
