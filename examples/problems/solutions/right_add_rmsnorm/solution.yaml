problem: add_rmsnorm
description: Normalises the rounded residual.
