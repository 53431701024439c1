"""The `jaxsep` command. Each command imports the library only once it runs, so help is quick."""
