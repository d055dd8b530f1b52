"""The routers that the learned one is compared with: SALE, EoM and the simple baselines."""
