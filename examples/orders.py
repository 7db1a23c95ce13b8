"""A small order desk. It knows nothing of cassettes."""

import sqlite3
import uuid

import openai
from travel import MODEL, SERVER


def create_order(db: sqlite3.Connection, email):
    order_id = str(uuid.uuid4())
    db.execute("CREATE TABLE IF NOT EXISTS orders (id, email)")
    db.execute("INSERT INTO orders VALUES (?, ?)", (order_id, email))
    return order_id


def confirmation(db: sqlite3.Connection, order_id):
    [email] = db.execute("SELECT email FROM orders WHERE id = ?", (order_id,)).fetchone()
    messages = [
        {"role": "user", "content": "Confirm order 17 for bo. Use one sentence."},
        {"role": "assistant", "content": "Order 17 is confirmed, and a receipt went to bo."},
        {"role": "user", "content": f"Confirm order {order_id} for {email}. Use one sentence."},
    ]
    with openai.OpenAI(base_url=f"{SERVER}/v1") as client:
        answer = client.chat.completions.create(model=MODEL, messages=messages, temperature=0)
    return answer.choices[0].message.content
