"""The layouts and file formats that GPS traces come in."""
