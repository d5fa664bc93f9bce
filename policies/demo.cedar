// A rule on an argument. Change the number while the demo runs, and the next call follows it.
@id("prompt_follow_ups")
@message("A follow-up must be due within 30 days")
forbid (principal, action == Action::"automation.raise_account_follow_up", resource)
when { context.args has due_in_days && context.args.due_in_days > 30 };

// Neither a new session nor a restart resets this.
@id("follow_ups")
@budget("24h")
@per("args.account_id")
@message("This account has had its follow-up for today")
forbid (principal, action == Action::"automation.raise_account_follow_up", resource)
when { context.spent.follow_ups > 1 };
