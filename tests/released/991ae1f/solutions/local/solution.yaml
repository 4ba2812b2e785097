problem: toy
