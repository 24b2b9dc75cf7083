"""The synchronous layer, straight on UCP."""
