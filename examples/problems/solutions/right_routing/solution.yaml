problem: moe_routing
description: Breaks ties toward the last expert.
