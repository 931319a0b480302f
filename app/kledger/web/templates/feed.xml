<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
<id>{{ site }}{{ here }}</id>
<title>KernelLedger{{ ": " ~ about|clip(200) if about }}</title>
<subtitle>Verdicts, findings, retractions and records</subtitle>
<author><name>KernelLedger</name></author>
<updated>{{ news[0].recordedAt if news else now }}</updated>
<link rel="self" href="{{ site }}{{ here }}"/>
<link href="{{ site }}{{ address('runs', request.parameter('run')) if request.parameter('run') else here|replace('/feed.atom', '/runs', 1) }}"/>
{% for one in news %}
{% set run = one.run %}
<entry>
  <id>urn:uuid:{{ uuid("news", run.id, one.kind, one.position|string, one.recordedAt) }}</id>
  <title>{{ one.title|clip(200) }}: {{ run|heading|clip(200) }}</title>
  <category term="{{ one.kind|lower }}"/>
  <updated>{{ one.recordedAt }}</updated>
  <link href="{{ run.permalink }}"/>
  <summary>The run states {{ run.headline or "no time" }} on {{ run.card }} ({{ (run|warnings_of or [run|standing])|join(", ")|clip(200) }}). {{ one.summary|clip(2000) }}</summary>
</entry>
{% endfor %}
</feed>
