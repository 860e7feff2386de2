"""The bundled studies. Each file has a `get_config(dataset)`."""
