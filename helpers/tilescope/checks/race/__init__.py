"""race: two programs, or two lanes of one store, touch one address with no order between them."""
