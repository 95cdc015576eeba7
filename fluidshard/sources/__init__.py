"""The built-in sources. They use nothing but the hooks that a user has."""
