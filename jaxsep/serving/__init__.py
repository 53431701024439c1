"""`jaxsep serve`: an OpenAI-compatible server whose answers carry their risks."""
