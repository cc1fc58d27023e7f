"""Fields to VTU files, pictures and archives."""
