"""What each stage makes."""
