// Usage: node ask.mjs API plain|stream PROMPT. Prints the answer, or the error and the attempts.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const [api, way, prompt] = process.argv.slice(2);
const messages = [{ role: "user", content: prompt }];
let attempts = 0;

// The suite's guard can't see Node, so no SDK is left to fall back on its provider's URL.
function options(variable) {
  const baseURL = process.env[variable];
  if (!baseURL?.startsWith("http://127.0.0.1:")) throw new Error(`${variable} is not on loopback`);
  const counting = (...request) => {
    attempts += 1;
    return fetch(...request);
  };
  return { baseURL, fetch: counting };
}

const apis = {
  async "openai-chat"() {
    const { completions } = new OpenAI(options("OPENAI_BASE_URL")).chat;
    const body = { model: "gpt-4o-mini", messages };
    const streamed = { ...body, stream_options: { include_usage: true } };
    const answer =
      way === "stream" ? completions.stream(streamed).finalChatCompletion() : completions.create(body);
    return (await answer).choices[0].message.content;
  },
  async "openai-responses"() {
    const { responses } = new OpenAI(options("OPENAI_BASE_URL"));
    const body = { model: "gpt-4o-mini", input: prompt };
    const answer = way === "stream" ? responses.stream(body).finalResponse() : responses.create(body);
    return (await answer).output[0].content[0].text;
  },
  async anthropic() {
    const client = new Anthropic(options("ANTHROPIC_BASE_URL"));
    const body = { model: "claude-haiku-4-5", max_tokens: 50, messages };
    const answer =
      way === "stream" ? client.messages.stream(body).finalMessage() : client.messages.create(body);
    return (await answer).content[0].text;
  },
};

try {
  console.log(await apis[api]());
} catch (error) {
  console.log(`After ${attempts} attempt(s): ${error.message}`);
}
