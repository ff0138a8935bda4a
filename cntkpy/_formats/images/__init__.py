"""Image files, the lists that name or hold them, and their transforms. An image is an array of BGR planes."""
