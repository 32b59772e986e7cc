"""What fits the operators to PyTorch's Python side: its loader, tensor classes and tools."""
