- id: llm-cassette-verify
  name: verify LLM cassettes
  description: Check cassettes for damage, hand edits and leftover secrets.
  entry: llm-cassette verify
  language: python
  files: '\.llm\.json$|(^|/)cassettes/.*\.ya?ml$'
