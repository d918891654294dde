"""`verify`: re-executes notebooks, and renders their pages."""
