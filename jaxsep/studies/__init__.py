"""The studies of Kossen et al. (2024), from a stored run. Each gives tables of flat records."""
