"""What users ask for, each put together from the layers below."""
