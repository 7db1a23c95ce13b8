"""The travel assistant as a web service. It knows nothing of cassettes."""

import travel
from fastapi import FastAPI

app = FastAPI()


@app.get("/health")
def health():
    return "ok"


@app.get("/capital/{country}")
def capital(country: str):
    return {"answer": travel.answer(f"What is the capital of {country}?")}
