problem: moe_routing
description: Finds each expert by its logit, so a tie names one twice.
