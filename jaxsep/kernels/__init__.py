"""Pure array functions. They take any leading batch axes and work under jit, vmap and pmap."""
