"""Finds programs, lanes or streams that touch one address with no order between them."""
