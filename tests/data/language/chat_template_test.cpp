// Chat templates: the Jinja that they may use, and what they may not.
#include "data/bpe/chat_template.hpp"

#include <gtest/gtest.h>

#include <utility>
#include <vector>

#include "roundel/train/input_error.hpp"

namespace roundel::testing {
namespace {

using TemplateCases = std::vector<std::pair<std::string, std::string>>;

std::string render_chat(const std::string& source, bool add_generation_prompt = false) {
  const std::vector<data::Message> messages{
      {"system", "Be brief."}, {"user", " 1 < 2? "}, {"assistant", "Sí"}};
  return data::ChatTemplate(source, "chat.jinja", {{"eos_token", "</s>"}})
      .render(messages, add_generation_prompt);
}

void expect_renderings(const TemplateCases& cases) {
  for (const auto& [source, expected] : cases) EXPECT_EQ(render_chat(source), expected) << source;
}

void expect_template_errors(const TemplateCases& cases) {
  for (const auto& [source, cause] : cases) {
    try {
      render_chat(source);
      ADD_FAILURE() << "no error about " << cause;
    } catch (const data::InputError& error) {
      const std::string message = error.what();
      EXPECT_TRUE(message.starts_with("chat.jinja: line ")) << message;
      EXPECT_NE(message.find(cause), std::string::npos) << message;
    }
  }
}

TEST(ChatTemplates, RenderAConversation) {
  const std::string source = R"({% for turn in messages %}
  {% if turn.role == 'assistant' %}
    {% generation %}
A: {{ turn['content'] + eos_token }}
    {% endgeneration %}
  {% elif turn.role in ('user', 'tool') %}
Q: {{ turn.content | trim }}
  {% else %}
[{{ turn.content }}]
  {% endif %}
{% endfor %}
{{ 'A:' if add_generation_prompt }}
)";
  EXPECT_EQ(render_chat(source), "[Be brief.]\nQ: 1 < 2?\nA: Sí</s>\n");
  EXPECT_EQ(render_chat(source, true), "[Be brief.]\nQ: 1 < 2?\nA: Sí</s>\nA:");
}

TEST(ChatTemplates, ControlWhiteSpace) {
  expect_renderings({
      {"a\r\nb\n\n", "a\nb\n"},
      {"a \n {{- 1 -}} \n b", "a1b"},
      {" {{ 1 }}\n {# note #}\nb", " 1\nb"},
      {"a {% if true %}\n\nb{% endif %}", "a \nb"},
      {" {%+ if true +%}\nb{% endif %}", " \nb"},
      {"{{ '\\u00a0a\\u3000' | trim }}", "a"},
  });
}

TEST(ChatTemplates, EvaluateAsPythonDoes) {
  expect_renderings({
      {"{{ -7 // 2 }} {{ -7 % 3 }} {{ 1 + 2 * 3 }} {{ 'ab' * 2 ~ 1 }}", "-4 2 7 abab1"},
      {"{{ '' or none }} {{ 1 and 'b' }} {{ 'x' not in 'abc' }}", "None b True"},
      {"{{ (1 == 1) != (2 % 2 == 1) }} {{ 'a' < 'b' }}", "True True"},
      {"{{ 'año'[1] }} {{ 'año'[::-1] }} {{ messages[1:][-1].content | length }}", "ñ oña 2"},
      {"{{ tools is none }} {{ strftime_now is defined }}{{ messages[0].name }}", "True False"},
      {"{{ messages[0] is mapping }} {{ 1 is not iterable }}", "True True"},
      {"{{ absent | default('x') | upper }} {{ 'a-b'.split('-')[-1].title() }}", "X B"},
      {"{{ 'xaax'.strip('x').replace('a', 'b', 1) }} {{ 'ab'.endswith('b') }}", "ba True"},
      {"{{ messages | rejectattr('role', 'eq', 'user') | map(attribute='role') | join('+') }}",
       "system+assistant"},
      {"{{ {'a': {'b': ['<é\\n', none]}} | tojson }}", R"({"a": {"b": ["<é\n", null]}})"},
      {"{{ {'a': [1], 'b': []} | tojson(indent=1) }}", "{\n \"a\": [\n  1\n ],\n \"b\": []\n}"},
  });
}

TEST(ChatTemplates, LoopsHaveTheirOwnVariables) {
  expect_renderings({
      {"{% set n = 0 %}{% for m in messages %}{% set n = n + 1 %}{{ n }}{% endfor %}{{ n }}",
       "1110"},
      {"{% set s = namespace(n=0) %}{% for m in messages %}{% set s.n = s.n + 1 %}{% endfor %}"
       "{{ s.n }}",
       "3"},
      {"{% for i in range(5) if i is odd %}{{ loop.index }}{{ loop.last }}{% endfor %}",
       "1False2True"},
      {"{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break %}{% endif %}"
       "{{ i }}{% endfor %}",
       "02"},
      {"{% for k, v in {'a': 1}.items() %}{{ k ~ v }}{% endfor %}", "a1"},
      {"{% for i in absent %}a{% else %}b{% endfor %}", "b"},
  });
}

TEST(ChatTemplates, BranchesThatNeverRunMayUseUnknownFilters) {
  expect_renderings({{"{% if tools %}{{ tools | dictsort }}{% endif %}a", "a"}});
}

TEST(ChatTemplates, RefuseWhatTheyCannotRender) {
  expect_template_errors({
      {"\n\n{% macro f() %}{% endmacro %}", "line 3 of the chat template: {% macro %} is not"},
      {"\n{{ 'a' | indent }}", "line 2 of the chat template: the filter \"indent\" is not"},
      {"{{ raise_exception('Roles must alternate') }}", "raised: Roles must alternate"},
      {"{{ strftime_now('%Y') }}", "the function \"strftime_now\""},
      {"{{ bos_token + 'a' }}", "the undefined \"bos_token\""},
      {"{{ messages }}", "printing a list"},
      {"{{ 1.5 }}", "floating-point"},
      {"{{ [] in messages[0] }}", "a list as a key"},
      {"{{ 'é' | upper }}", "not ASCII"},
      {"{{ [] | tojson(sort_keys=true) }}", "sort_keys"},
      {"{{ messages[0].items is defined }}", "the attribute \"items\""},
      {"{% set g = messages | select %}{{ g | list == g | list }}", "twice"},
      {"{% for m in messages %}{{ eos_token }}{% endfor %}{% set eos_token = '' %}",
       "after a loop"},
      {"{% if true %}", "{% endif %} is missing"},
      {"{% break %}", "out of place"},
      {"{{ 'a }}", "not closed"},
      {"{{ 1 % 0 }}", "division by zero"},
  });
}

TEST(ChatTemplates, RunawayTemplatesEndWithAnError) {
  std::string chain;
  for (int i = 0; i < 10'000; ++i) chain += "+1";
  const auto repeat = [](const std::string& step) {
    return "{% set s = namespace(x='a') %}{% for i in range(999) %}{% set s.x = " + step +
           " %}{% endfor %}";
  };
  expect_template_errors({
      {"{{" + std::string(10'000, '(') + "}}", "nested too deeply"},
      {"{{ 1" + chain + "}}", "nested too deeply"},
      {repeat("[s.x]"), "nested too deeply"},
      {repeat("[s.x, s.x]"), "64 MiB"},
      {"{{ 'a' * 1000000000000 }}", "64 MiB"},
      {"{% set a = 'abcdefgh' * 99999 %}{% for i in range(999) %}{{ a }}{% endfor %}", "64 MiB"},
      {"{% set a = 'abcdefgh' * 99999 %}{% for i in range(9999) %}{{ a == 1 }}{% endfor %}",
       "too much work"},
  });
}

}  // namespace
}  // namespace roundel::testing
