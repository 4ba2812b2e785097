"""From stored records to ranks, without torch.

store (with migration) -> freshness -> ranking (with scoring) -> headline, table
"""
