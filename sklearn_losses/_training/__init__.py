"""From a frozen task to trained layers: defaults, and the choice and set-up of a solver."""
