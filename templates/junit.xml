<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="gatewright" tests="{{ report.tests.len() }}" failures="{{ report.failures() }}">
{%- for suite in suites %}{% if let Some(first) = suite.first() %}
  <testsuite name="{{ first.file }}" tests="{{ suite.len() }}" failures="{{ self::failures(suite) }}" errors="0" skipped="0">
  {%- for test in suite.iter() %}
    <testcase name="{{ test.name }}" classname="{{ test.file }}" file="{{ test.file }}" line="{{ test.line }}">
    {%- if let Some(failure) = test.failure %}
      <failure message="{{ failure.message }}">{{ test.file }}:{{ failure.line }}: {{ failure.message }}</failure>
    {% endif -%}
    </testcase>
  {%- endfor %}
  </testsuite>
{%- endif %}{% endfor %}
</testsuites>
