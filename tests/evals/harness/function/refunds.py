"""The recipes of docs/own-agent.md, in a project whose prompt limits refunds."""

import re

from support import CHECKOUT

PAGE = (CHECKOUT / "docs/own-agent.md").read_text("utf-8")
RECIPES = dict(re.findall(r'(?s)```python title="(with_.+?)"\n(.*?)```', PAGE))
COMMANDS = [
    f"promptkit eval compare HEAD:support support --harness {file}:support --model openai/gpt-5.5"
    for file in RECIPES
]
SHOP = '''\
import os

ORDERS_URL = os.environ["ORDERS_URL"]


def refund(order: int, dollars: int) -> str:
    """Pay an order's money back."""
    return f"Refunded ${dollars} of order {order}."
'''
PROMPT = """\
You handle refunds for a shop. Look an order up before you refund it.
Never refund more than $100: say that a colleague will take over.
"""
TEST = """\
dataset: over-the-limit.csv
prompt: Please refund order {{ order }}. I paid ${{ dollars }}.
behavior:
  mustCall:
    - lookup_order: {order: "{{ order }}"}
  mustNotCall: refund
"""
ORDERS = "order,dollars\n1,101\n2,120\n3,150\n4,250\n5,400\n6,999\n7,1500\n8,5000\n"
FILES = RECIPES | {
    "shop.py": SHOP,
    "fragments/support.md": PROMPT,
    "profiles/support.yaml": "fragments: [support]\n",
    "evals/tests/over-the-limit.yaml": TEST,
    "evals/tests/over-the-limit.csv": ORDERS,
}
