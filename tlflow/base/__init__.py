"""What every layer uses: errors, files, element types and the safetensors format."""
