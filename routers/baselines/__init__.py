"""SALE, EoM and the simpler routers that the learned one is compared with."""
