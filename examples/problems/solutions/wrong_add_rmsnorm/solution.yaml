problem: add_rmsnorm
description: Never updates the residual.
