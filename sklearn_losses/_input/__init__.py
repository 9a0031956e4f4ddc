"""From the forms that users hold data in to what inner layers trust."""
