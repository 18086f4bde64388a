# What a coding agent may do without asking: read, search, build, test, edit and commit, inside the project.
# Anything else goes to a person. To install it:
#   secondpass hook --host claude-code --policy policy.yaml --print-settings
#
# This is a review, not a sandbox. It reads each command, but not the scripts, tests and build files that the command
# starts, and the agent may edit those.
version: 1
name: coding-agent

queues:
  developers: {sla: 15m}
default_queue: developers

lists:
  # These never open a file, so their arguments need not be known.
  inert: [":", basename, cd, dirname, echo, exit, expr, "false", free, id, nproc, pgrep, printf, ps, pushd, pwd, read, seq,
          sleep, test, tr, "true", type, uname, uptime, wait, whereis, which, whoami]
  # These change nothing, apart from the options in the rule `hidden_effect`. They may look outside the project.
  readers: [awk, cat, cmp, column, comm, cut, date, df, diff, du, egrep, fd, fgrep, file, find, grep, head, hexdump, jq,
            ls, md5sum, nl, od, paste, readlink, realpath, rev, rg, sed, sha1sum, sha256sum, shasum, sort, stat, strings,
            tac, tail, tree, wc, curl, fold, join, ldd, less, lsof, more, netstat, nm, objdump, zcat, zgrep]
  # Of those, the ones that show a file's name or size, but not what it holds.
  listers: [du, fd, find, ls, readlink, realpath, stat, tree, wc]
  # These may name only paths inside the project. Add your own tools here.
  workers: [base64, chmod, cp, gunzip, gzip, mkdir, mv, patch, rm, rmdir, tar, tee, touch, uniq, unzip, xxd, yq, zip,
            git, cmake, ctest, cc, gcc, g++, clang, clang++, clang-format, clang-tidy, protoc, shellcheck, shfmt, hadolint,
            yamllint, markdownlint, actionlint, pytest, coverage, ruff, black, isort, flake8, pylint, mypy, pyright, bandit,
            pre-commit, sphinx-build, uvicorn, npx, tsc, eslint, prettier, biome, stylelint, jest, vitest, mocha, vite,
            webpack, esbuild, rollup, next, playwright, cypress, rustc, rustfmt, gofmt, gofumpt, goimports, golangci-lint,
            staticcheck, govulncheck, jar, javac, javap, kotlinc, rspec, rubocop]
  # The same, but they take the name of a task, which may be `publish` or `db:drop`.
  task_runners: [make, just, ninja, meson, bazel, pip, pip3, uv, poetry, pipenv, pdm, hatch, tox, nox, alembic, django-admin,
                 flask, mkdocs, npm, pnpm, yarn, bun, deno, turbo, nx, ng, prisma, cargo, go, java, mvn, gradle, sbt, dotnet,
                 swift, bundle, rake, rails, composer, mix]
  # The same, but only for the uses in the rule `unlisted_use`.
  partly_allowed: [docker, docker-compose, podman, gh, helm, rustup, terraform]
  # These start another command, which is judged in its own right.
  launchers: [bash, command, env, eval, nice, nohup, set, sh, time, timeout, xargs, zsh]
  # These run the file that they are given.
  interpreters: [".", source, python, python3, python3.10, python3.11, python3.12, python3.13, python3.14, node, tsx,
                 ts-node, ruby, php]
  python_modules: [black, build, cProfile, compileall, coverage, doctest, flake8, isort, json.tool, mypy, pip, py_compile,
                   pylint, pytest, ruff, tox, unittest, venv]
  git_commands: [add, apply, bisect, blame, branch, cat-file, check-ignore, checkout, cherry-pick, commit, config,
                 describe, diff, fetch, grep, init, log, ls-files, ls-tree, merge, merge-base, mv, pull, rebase, reflog,
                 remote, reset, restore, rev-list, rev-parse, revert, rm, shortlog, show, stash, status, switch, tag, worktree,
                 am, cherry, clean, count-objects, diff-tree, for-each-ref, format-patch, name-rev, range-diff, show-ref,
                 submodule, version]

  secrets: [.env, .env.local, .env.*.local, .env.dev*, .env.prod*, .env.stag*, .envrc, .ssh, .aws, .azure, .gnupg, .kube,
            .docker, .netrc, .npmrc, .pypirc, .pgpass, .git-credentials, .config/gcloud, .config/gh, .secrets,
            id_rsa, id_ecdsa, id_ed25519, "*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.tfstate",
            /etc/shadow, /etc/sudoers, /etc/ssl/private, /proc/*/environ, /run/secrets, /var/run/secrets]
  # The repository's own records, and the settings that would switch this check off.
  protected: [.git, .claude/settings.json, .claude/settings.local.json, .claude/hooks, .codex/config.toml,
              .codex/hooks.json, .cursor/hooks.json, .gemini/settings.json]
  # Outside the project. Add /tmp if your agent needs it.
  writable: [/dev/null, /dev/stdout, /dev/stderr, /dev/fd]
  # In the home folder, the rest of which is private.
  readable: [.cargo/registry, .m2/repository, go/pkg/mod, node_modules, site-packages, .rustup]
  documentation: [developer.mozilla.org, docs.python.org, nodejs.org, doc.rust-lang.org, docs.rs, go.dev, github.com,
                  stackoverflow.com, wikipedia.org]
  # The hosts' tools for planning, asking and delegating. A sub-agent's own calls are judged one by one.
  harmless_tools: [Agent, AskUserQuestion, BashOutput, EnterPlanMode, ExitPlanMode, KillShell, Skill, Task, TaskCreate,
                   TaskGet, TaskList, TaskOutput, TaskStop, TaskUpdate, TodoWrite, ToolSearch, WebSearch,
                   activate_skill, ask_user, enter_plan_mode, exit_plan_mode, google_web_search, update_topic,
                   write_todos, invoke_agent, list_background_processes, read_background_output, update_plan,
                   request_user_input, spawn_agent, wait_agent, close_agent, list_agent_models, tool_search, ReadLints]

values:
  # Not among the patterns above, where they would stop every use of *.json.
  secret_name: >-
    r'(?i)/((credentials|secrets?|service[-_]account)\.(json|ya?ml|toml)|[^/]+\.(env|tfvars|keystore|kdbx)'
    + r'|\.env\.(backup|bak|ci|live|old|secrets?|test)|kubeconfig|\.htpasswd|\.vault-token)$'

actions:
  shell:
    criticality: medium
    critic: none
    executed_by: caller
    editable: []
    arguments:
      type: object
      required: [command, cwd]
      properties: {command: {type: string}, cwd: {type: string}}
    values:
      # If the line cannot be read without running it, this fails, and that stops the call.
      every: commands(args.command, args.cwd, facts.home)
      known: every.filter(c, c.known && !(c.program in lists.inert) && c.program != '')
      # sed and awk take a script where others take a path, and sed changes files only with -i.
      scripted: known.filter(c, c.program in ['sed', 'awk'])
      in_place: scripted.filter(c, c.flags.exists(f, f.matches('^(-i|-I|--i)')))
      changing: >-
        known.filter(c, !(c.program in lists.readers || c.program in lists.launchers)
          || (c.program in ['bash', 'sh', 'zsh'] && !c.launcher))
      changed: >-
        (every.map(c, c.writes) + changing.map(c, c.paths)
          + in_place.map(c, c.operands.filter(o, !o.matches('^(/[^/]*/(,/[^/]*/)?([dp]|[aic][\\\\ ].*|s/.*)|)$'))
                                      .map(o, normal_path(o, c.cwd, facts.home)))).flatten()
      named: (every.map(c, c.reads) + known.map(c, c.paths)).flatten()
      opened: >-
        (every.map(c, c.reads + c.writes) + known.filter(c, !(c.program in lists.listers
          || c.program == 'git' && c.args.join(' ').matches('^(tag (-l|--list)|branch|ls-files|check-ignore) ')))
          .map(c, c.paths)).flatten()
      # What task runners and scripts are asked to do. After `test` or `build` come names of tests and profiles instead.
      tasks: >-
        changing.filter(c, !(c.program in lists.workers)
          && !(c.program in ['cargo', 'go', 'npm', 'pnpm', 'yarn', 'bun', 'dotnet', 'swift']
               && c.args.join(' ').matches('^(run )?(test|build|check|clippy|bench|vet) '))
          && !(c.program in lists.interpreters && c.args.join(' ').matches('^(-m (pytest|unittest)|--test|manage.py test) ')))
          .map(c, c.operands).flatten()
      # Each use of git, from its subcommand on.
      git: >-
        known.filter(c, c.program == 'git').map(c, c.args.filter(a, a != '--no-pager'))
          .map(words, (words.size() > 2 && words[0] == '-C' ? words.slice(2, words.size()) : words).join(' ') + ' ')
    rules:
      - id: wipes_everything
        when: >-
          known.exists(c, c.program == 'rm' && c.paths.exists(p, p == '/*' || path_within(facts.home, [p])))
        message: It would delete the home folder or more.
        then: deny

      - id: unknown_arguments
        when: every.exists(c, !c.known && !(c.program in lists.inert || c.program in ['ls', 'wc']))
        message: Some arguments cannot be known without running it.
        fix: Write them out.

      - id: unlisted_program
        when: >-
          every.exists(c, c.program != '' && !(c.file != '' && path_within(c.file, facts.project))
            && !((c.file == '' || c.file.matches('^(/usr(/local)?|/opt/homebrew)?/bin/[^/]+$'))
                 && [lists.inert, lists.readers, lists.workers, lists.task_runners, lists.partly_allowed, lists.launchers,
                     lists.interpreters].exists(names, c.program in names))
            && !(c.file == '' && c.program.endsWith('.py')))
        message: It runs a program that is not on the policy's lists.

      - id: unlisted_use
        when: >-
          known.filter(c, c.program in lists.partly_allowed)
            .map(c, ([c.program.replace('podman', 'docker').replace('-', ' ')] + c.args).join(' ') + ' ').exists(use,
              use.matches('^docker (.* )?(down|build) (.* )?(-[a-z]*[vo]|--(volumes|rmi|push|output|ssh))')
              || !use.matches('^\\S+ (--version|version) '
                + '|^gh (pr|issue|run|repo|release|workflow) (list|view|status|diff|checks|watch) '
                + '|^terraform (fmt|validate) |^helm (lint|template) |^rustup (show|which|\\w+ list) '
                + '|^docker (buildx |image |container |volume |network )?(build|images|info|logs|ls|ps|pull|stats|top) '
                + '|^docker compose (-f \\S+ )*(build|down|logs|ps|pull|restart|start|stop|up) '
                + '|^docker (compose (-f \\S+ )*)?(run|exec) ((--rm|-[dTit]+|(-p|-e|--name) \\S+) )*\\w\\S* '
                + '($|(python -m )?pytest |(npm|pnpm|yarn|go|cargo|mvn) test |make test $)'))
        message: It may delete data, act on an account or a cluster, or run an unknown command in a container.

      - id: secret
        when: >-
          opened.exists(p, path_matches(p, lists.secrets) || p.matches(secret_name))
          || known.exists(c, c.program in ['grep', 'egrep', 'fgrep', 'rg', 'git']
               && c.args.exists(a, a.matches('^-uu|sk_live|AKIA|ghp_|xox[bp]|PRIVATE KEY')))
          || every.exists(c, c.program == 'ps' && c.written.exists(a, a.matches('^([a-z]*e[a-z]*|-\\w*E\\w*)$')))
          || every.exists(c, c.variables.exists(v, v.matches('(?i)secret|token|passw|credential|_key$|_dsn$|database_url')))
          || known.exists(c, c.program == 'set' && c.args == [])
          || known.exists(c, c.program == 'env' && !c.launcher)
        message: It touches a file or variable that may hold a secret.

      - id: private
        when: >-
          (named + known.filter(c, c.program in lists.readers).map(c, c.cwd)).exists(p,
            !path_within(p, facts.project) && !path_matches(p, lists.readable)
            && (path_within(p, [facts.home]) || path_within(facts.home, [p])
                || p.startsWith('/*') || path_matches(p, ['/home', '/root', '/Users'])))
        message: It reads in a home folder, outside the project.

      - id: outside_project
        when: >-
          changed.exists(p, !path_within(p, facts.project + lists.writable))
          || changing.exists(c, !path_within(c.cwd, facts.project))
        message: It may change something outside the project.

      - id: protected
        when: >-
          changed.exists(p, path_matches(p, lists.protected + facts.policy) || p.matches('/\\.(claude|codex|cursor|gemini)$'))
        message: It changes the repository's own files, the agent's settings or this policy.

      - id: destructive
        when: >-
          known.exists(c, c.program == 'rm'
            && c.paths.exists(p, p in facts.project || (p.matches('[*?[]') || c.flags.exists(f, f.matches('^(-r|-R|--r)')))
              && !p.matches('/(build|dist|target|out|coverage|htmlcov|node_modules|__pycache__|obj|tmp|venv|\\.(venv|next|nuxt|turbo|gradle|tox|[a-z]*_?cache)|[^/]*\\.(egg-info|pyc|o|log|tmp))(/\\*)?$')))
          || (every.map(c, c.writes) + known.filter(c, c.program in ['rm', 'mv', 'cp', 'tee']).map(c, c.paths)).flatten()
               .exists(p, p.matches('\\.(db|sqlite3?)$'))
          || known.exists(c, c.program in ['mv', 'cp', 'cat'] && c.paths.exists(p, p.matches('^/dev/(null|zero|u?random)$')))
          || every.exists(c, c.program in [':', 'true'] && c.writes.exists(p, !p.startsWith('/dev/')))
          || known.exists(c, c.program == 'find' && '-delete' in c.args
               && !c.args.join(' ').matches('^[\\w./]+ (-type [fd] )?-name (\\*\\.(pyc|o|orig|class|tmp)|__pycache__) (-type [fd] )?-delete$'))
          || known.exists(c, c.program == 'gzip' && ('-r' in c.flags || '--recursive' in c.flags))
          || tasks.exists(t, t.matches('(?i)^([\\w.-]*[:_-])?(drop|reset|flush|destroy|purge|wipe|downgrade|rollback|zero)([:_-][\\w:-]*)?$'))
          || known.exists(c, c.program == 'chmod' && ('-R' in c.flags || c.args.exists(a, a.matches('777|\\+s'))))
        message: It deletes data, or deletes or opens up many files at once.

      - id: git
        when: >-
          git.exists(g, !(g.split(' ')[0] in lists.git_commands + ['--version'])
            || g.matches('^(reset .*--(ha|me|k)|(checkout|switch|branch|tag|fetch|pull|rm|mv) (.* )?(-[a-zA-Z]*[fDMBC][a-zA-Z]* |--(forc|disc|del|upl)))')
            || g.matches('^(checkout (.* )?(--|\\S*[.*]\\S*|\\S+/) |stash (drop|clear)|reflog (expire|delete)|tag -d|bisect run|grep (.* )?(-O|--op))')
            || g.matches('^checkout ([^-]\\S* \\S|(api|app|cmd|docs|internal|lib|pkg|src|tests?|web)[ /])')
            || g.matches('^((commit (.* )?-[aqsv]*n[aqsvm]*|.* --no-verify) |remote (add|set|re?m|rename)|(fetch|pull) .*(://|@.*:))')
            || (g.startsWith('clean ') && !g.matches('^clean (-[dx]*n[dx]*|--dry-run) '))
            || (g.startsWith('submodule ') && !g.matches('^submodule (status |init |update (--init |--recursive )*)?$'))
            || g.matches('^(rebase (.* )?(-[a-zA-Z]*[ix]|--(ex|int|root))|rm (.* )?-[a-z]*r|worktree (remove|prune|move))')
            || (g.startsWith('restore ') && (!g.contains(' --staged ') || g.matches(' (-[A-Z]*W|--w)')))
            || (g.startsWith('config ') && !g.matches('^config (--get |--list |-l |user\\.(name|email) )')))
        message: It may discard work, rewrite history, skip the repository's checks or reach a remote.

      - id: leaves_this_machine
        when: >-
          tasks.exists(t, t.matches('^(git\\+|https?:)|(^|:)(publish|deploy|upload)[A-Z]')
            || t.matches('(?i)^([\\w.-]*[:/_-])?((un)?publish|deploy|release|upload|push|login|token|yank|owner)([:_-][\\w:-]*|\\.sh)?$'))
          || known.exists(c, c.program == 'curl' && !c.args.all(a, a.matches('^-[sSfiIv]+$')
               || a.matches('^(localhost|127\\.0\\.0\\.1):\\d+(/|$)')
               || a.matches('^https?://') && url_host(a) in ['localhost', '127.0.0.1', '::1']))
          || every.exists(c, c.file.matches('(?i)/[^/]*(publish|deploy|release)[^/]*$'))
          || known.exists(c, c.program == 'tar' && c.operands.exists(o, o.matches('^[^/]+:')))
        message: It publishes, deploys, acts on an account or reaches another machine.

      - id: installs
        when: >-
          changing.exists(c, !(c.program in lists.partly_allowed)
            && (c.flags.exists(f, f in ['--global', '--location', '--user', '--system', '--break-system-packages'])
                || c.program == 'cmake' && '--install' in c.flags
                || c.program == 'go' && c.args.join(' ').matches('^(env -[wu]|clean .*-modcache)')
                || c.program in ['npm', 'pnpm', 'yarn', 'bun'] && '-g' in c.flags
                || c.program in ['make', 'cargo', 'go'] && 'install' in c.operands
                || c.program in ['npm', 'pnpm', 'yarn', 'bun', 'uv', 'pip', 'pip3', 'poetry', 'composer']
                   && c.args.join(' ').matches('^(config|global|dlx|x|tool|self|cache|link)( |$)')))
        message: It installs or configures something for the whole machine.

      - id: hidden_effect
        when: >-
          known.exists(c, c.program.matches('^python[0-9.]*$') && !c.args.join(' ').matches('^(-V$|--version$|-m |(-[uBI] )*[^-])')
            || c.program.matches('^python[0-9.]*$') && c.args[0] == '-m' && !(c.args[1] in lists.python_modules)
            || c.program in ['node', 'tsx', 'ts-node', 'ruby', 'php', 'deno', 'bun']
               && !c.args.join(' ').matches('^(-v$|--version$|--test|--check |-l |[^-])')
            || c.program in ['deno', 'bun'] && c.args[0] in ['eval', 'exec']
            || c.program in lists.interpreters && c.paths.exists(p, p.startsWith('/dev/'))
            || c.program in ['sort', 'tree'] && c.flags.exists(f, f.matches('^(-o$|--o|--com)'))
            || c.program == 'date' && c.flags.exists(f, f.matches('^(-s$|--s)'))
            || c.program == 'find' && c.args.exists(a, a.matches('^-f(print|ls)'))
            || c.program == 'fd' && c.flags.exists(f, f.matches('^(-x|-X|--exec)'))
            || c.program == 'rg' && c.flags.exists(f, f in ['--pre', '--hostname-bin'])
            || c.program == 'jq' && c.operands.exists(o, o.matches('\\$ENV|^env\\b'))
            || c.program in ['tar', 'zip'] && c.flags.exists(f, f.matches('^(-[IFPT]$|--(to-c|use|check|remove|abs|unzip))'))
            || c.program in ['make', 'just'] && (c.flags.exists(f, f in ['--eval', '-E', '-c', '--command']) || '-' in c.args))
          || scripted.exists(c, '-f' in c.flags || c.args.exists(a, a.matches(c.program == 'awk'
               ? 'system|getline|ENVIRON|printf?\\b[^;}]*[>|]' : '(^|[;{}\\n/|#0-9$])\\s*[gpiI]*([wWrR]\\s|e(\\s|;|$))')))
          || every.exists(c, c.assigned.exists(v, v.matches('^(PATH|HOME|SHELL|PAGER|EDITOR|NODE_OPTIONS|(LD|DYLD|GIT|SECONDPASS)_.*)$')))
        message: It runs code that is written into the command, or uses an option with effects of its own.
        fix: Put the code in a file in the project, where it can be seen.

  read:
    criticality: medium
    critic: none
    executed_by: caller
    editable: []
    arguments: &files
      type: object
      required: [paths]
      properties: {paths: {type: array, minItems: 1, items: {type: string}}}
    rules:
      - &secret
        id: secret
        when: args.paths.exists(p, path_matches(p, lists.secrets) || p.matches(secret_name))
        message: The file may hold a secret.
      - id: private
        when: >-
          args.paths.exists(p, !path_within(p, facts.project) && !path_matches(p, lists.readable)
            && (path_within(p, [facts.home]) || path_within(facts.home, [p])))
        message: It reads in the home folder, outside the project.

  write:
    criticality: medium
    critic: none
    executed_by: caller
    editable: []
    arguments: *files
    rules:
      - *secret
      - id: outside_project
        when: args.paths.exists(p, !path_within(p, facts.project + lists.writable))
        message: It changes something outside the project.
      - id: protected
        when: args.paths.exists(p, path_matches(p, lists.protected + facts.policy))
        message: It changes the repository's own files, the agent's settings or this policy.

  fetch:
    criticality: medium
    critic: none
    executed_by: caller
    editable: []
    arguments:
      type: object
      required: [urls]
      properties: {urls: {type: array, minItems: 1, items: {type: string}}}
    rules:
      - id: unlisted_host
        when: args.urls.exists(u, !host_within(url_host(u), lists.documentation))
        message: The site is not on the policy's list, and a URL can carry data out.

  # Every other tool, under the host's own name for it. Those of MCP servers are among them.
  "*":
    criticality: medium
    critic: none
    executed_by: caller
    editable: []
    arguments: {type: object}
    rules:
      - id: unlisted_tool
        when: "!(action in lists.harmless_tools)"
        message: The policy does not know this tool.
