// Usage: node ask.mjs CLIENT PROMPT. Asks once plainly and once for a stream, and prints each answer.
import https from "node:https";

const [client, prompt] = process.argv.slice(2);
const messages = [{ role: "user", content: prompt }];
// With SERVED, an SDK takes its base URL from the environment, as llm_server.env() sets it.
const at = (path) => (process.env.SERVED ? {} : { baseURL: `https://api.provider.test${path}` });

async function vercel(model) {
  const { generateText, streamText } = await import("ai");
  return [(await generateText({ model, prompt })).text, await streamText({ model, prompt }).text];
}

async function chat({ chat: { completions } }) {
  const body = { model: "gpt-4o-mini", messages };
  const plain = await completions.create(body);
  const streamed = await completions.stream(body).finalChatCompletion();
  return [plain, streamed].map((answer) => answer.choices[0].message.content);
}

const clients = {
  openai: async () => chat(new (await import("openai")).OpenAI(at("/v1"))),
  async azure() {
    const options = { endpoint: "https://api.provider.test", apiKey: "key", apiVersion: "1" };
    return chat(new (await import("openai")).AzureOpenAI(options));
  },
  "azure-from-the-environment": async () =>
    chat(new (await import("openai")).AzureOpenAI({ apiKey: "key", apiVersion: "1" })),
  async anthropic() {
    const sdk = new (await import("@anthropic-ai/sdk")).Anthropic(at(""));
    const body = { model: "claude-haiku-4-5", max_tokens: 50, messages };
    const answers = [await sdk.messages.create(body), await sdk.messages.stream(body).finalMessage()];
    return answers.map((answer) => answer.content[0].text);
  },
  "vercel-openai": async () =>
    vercel((await import("@ai-sdk/openai")).createOpenAI(at("/v1")).chat("gpt-4o-mini")),
  "vercel-anthropic": async () =>
    vercel((await import("@ai-sdk/anthropic")).createAnthropic(at("/v1"))("claude-haiku-4-5")),
  async vertex() {
    const { models } = new (await import("@google/genai")).GoogleGenAI({ vertexai: true, apiKey: "key" });
    const body = { model: "gemini-2.5-flash", contents: prompt };
    let streamed = "";
    const plain = await models.generateContent(body);
    for await (const piece of await models.generateContentStream(body)) streamed += piece.text;
    return [plain.text, streamed];
  },
  // It tries a WebSocket first, and then posts through an agent of its own.
  async "custom-agent"() {
    const socket = new (await import("ws")).WebSocket("wss://api.provider.test/v1/responses");
    await new Promise((resolve) => socket.on("error", resolve));
    const agent = new https.Agent({ keepAlive: true, timeout: 20000 });
    const options = { method: "POST", agent, headers: { "content-type": "application/json" } };
    const post = async (url) => {
      const sent = https.request(url, options).end(JSON.stringify({ model: "gpt-4o-mini", messages }));
      const response = await new Promise((resolve) => sent.on("response", resolve));
      return JSON.parse(Buffer.concat(await response.toArray())).choices[0].message.content;
    };
    const url = "https://api.provider.test/v1/chat/completions";
    return [await post(url), await post(url)];
  },
  async "plain-http"() {
    const sdk = new (await import("openai")).OpenAI({ baseURL: "http://api.provider.test/v1" });
    return chat(sdk);
  },
};

console.log((await clients[client]()).join("\n"));
